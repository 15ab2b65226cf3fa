package leap

// IsLeapYear reports whether the year has a 29th of February.
func IsLeapYear(year int) bool {
	panic("not written yet")
}
