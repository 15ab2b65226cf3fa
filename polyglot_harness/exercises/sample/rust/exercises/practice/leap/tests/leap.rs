use leap::is_leap_year;

#[test]
fn odd_year() {
    assert!(!is_leap_year(2023));
}

#[test]
#[ignore]
fn even_year_not_divisible_by_4() {
    assert!(!is_leap_year(2022));
}

#[test]
#[ignore]
fn year_divisible_by_4() {
    assert!(is_leap_year(2024));
}

#[test]
#[ignore]
fn century() {
    assert!(!is_leap_year(1900));
}

#[test]
#[ignore]
fn century_divisible_by_400() {
    assert!(is_leap_year(2000));
}
