#include "leap.h"

#include <catch2/catch.hpp>

TEST_CASE("odd year") {
    REQUIRE_FALSE(leap::is_leap_year(2023));
}

#if defined(EXERCISM_RUN_ALL_TESTS)
TEST_CASE("even year not divisible by 4") {
    REQUIRE_FALSE(leap::is_leap_year(2022));
}

TEST_CASE("year divisible by 4") {
    REQUIRE(leap::is_leap_year(2024));
}

TEST_CASE("century") {
    REQUIRE_FALSE(leap::is_leap_year(1900));
}

TEST_CASE("century divisible by 400") {
    REQUIRE(leap::is_leap_year(2000));
}
#endif
