import static org.assertj.core.api.Assertions.*;

import java.util.*;
import org.junit.jupiter.api.Test;

/** Loads the common assertions and their messages. Used only where the exercise has AssertJ. */
public class AssertjTest {
    @Test
    public void passes() {
        assertThat(true).isTrue();
        assertThat(1L).isEqualTo(1L);
        assertThat(0.5).isCloseTo(0.5, within(0.1));
        assertThat(new int[] {1}).containsExactly(1);
        assertThat(new String[] {"a"}).containsExactly("a");
        assertThat(Set.of(1)).containsExactlyInAnyOrder(1);
        assertThat(Map.of(1, 2)).containsEntry(1, 2);
        assertThat(Optional.empty()).isEmpty();
        assertThatThrownBy(() -> assertThat(1).isEqualTo(2)).isInstanceOf(AssertionError.class);
        assertThatThrownBy(() -> assertThat("a").isEqualTo("b")).hasMessageContaining("b");
        assertThatThrownBy(() -> assertThat(new Object()).isNull());
        assertThatThrownBy(() -> assertThat(List.of(1)).containsExactly(2));
        assertThatThrownBy(() -> assertThatExceptionOfType(Error.class).isThrownBy(() -> List.of().get(0)));
        assertThatExceptionOfType(IllegalArgumentException.class)
                .isThrownBy(() -> Tally.describe(Tally.Size.NONE, null))
                .withMessage("no NONE 2");
    }
}
