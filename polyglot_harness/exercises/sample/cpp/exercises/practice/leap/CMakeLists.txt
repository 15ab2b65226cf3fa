cmake_minimum_required(VERSION 3.10)
project(leap CXX)

add_executable(leap leap_test.cpp leap.cpp test/tests-main.cpp)
set_target_properties(leap PROPERTIES
    CXX_STANDARD 17
    CXX_STANDARD_REQUIRED OFF
    CXX_EXTENSIONS OFF
    COMPILE_FLAGS "-Wall -Wextra -Wpedantic -Werror"
)
if(EXERCISM_RUN_ALL_TESTS)
    target_compile_definitions(leap PRIVATE EXERCISM_RUN_ALL_TESTS)
endif()

add_custom_target(test_leap ALL DEPENDS leap COMMAND leap)
