import static org.junit.jupiter.api.Assertions.*;

import java.util.List;
import org.junit.jupiter.api.*;

/** Preparation expects one of these tests to pass, two to fail and one to be skipped. */
public class TallyTest {
    private List<Tally.Entry> entries;

    @BeforeEach
    public void setUp() {
        entries = Tally.count("b, a b");
    }

    @Test
    @DisplayName("passes")
    public void passes() {
        assertEquals(new Tally.Entry("a", 1), entries.get(0));
        assertEquals("x24", Tally.describe(Tally.Size.SOME, "x"));
    }

    @Test
    public void throwsAnException() {
        Tally.describe(Tally.Size.NONE, null);
    }

    @Test
    public void differs() {
        assertEquals(List.of(), entries);
    }

    @Test
    @Disabled
    public void isSkipped() {}
}
