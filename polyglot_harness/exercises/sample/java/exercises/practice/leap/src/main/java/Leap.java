class Leap {
    boolean isLeapYear(int year) {
        throw new UnsupportedOperationException("Not written yet.");
    }
}
