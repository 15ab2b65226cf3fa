import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Disabled;
import org.junit.jupiter.api.Test;

public class LeapTest {
    @Test
    public void oddYearIsCommon() {
        assertThat(new Leap().isLeapYear(1997)).isFalse();
    }

    @Disabled("Remove to run test")
    @Test
    public void fourthYearIsLeap() {
        assertThat(new Leap().isLeapYear(1996)).isTrue();
    }

    @Disabled("Remove to run test")
    @Test
    public void centuryIsCommon() {
        assertThat(new Leap().isLeapYear(1900)).isFalse();
    }

    @Disabled("Remove to run test")
    @Test
    public void fourthCenturyIsLeap() {
        assertThat(new Leap().isLeapYear(2000)).isTrue();
    }
}
