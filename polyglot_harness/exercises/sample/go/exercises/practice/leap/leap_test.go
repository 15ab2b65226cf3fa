package leap

import "testing"

var cases = []struct {
	name string
	year int
	want bool
}{
	{"odd year", 2023, false},
	{"even year not divisible by 4", 2022, false},
	{"year divisible by 4", 2024, true},
	{"century", 1900, false},
	{"century divisible by 400", 2000, true},
}

func TestIsLeapYear(t *testing.T) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			if got := IsLeapYear(c.year); got != c.want {
				t.Errorf("IsLeapYear(%d) = %t, want %t", c.year, got, c.want)
			}
		})
	}
}
