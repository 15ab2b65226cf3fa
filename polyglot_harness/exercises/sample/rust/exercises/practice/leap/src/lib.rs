pub fn is_leap_year(year: u64) -> bool {
    todo!("say whether {year} is a leap year")
}
