// Compiled after the exercise's own Catch main. Writes each test case's outcome to the file that CATCH_OUTCOMES names.
#include <cstdlib>
#include <fstream>

namespace {

struct OutcomeListener : Catch::TestEventListenerBase {
    using TestEventListenerBase::TestEventListenerBase;

    void testCaseEnded(Catch::TestCaseStats const& stats) override {
        auto const& place = stats.testInfo.lineInfo;
        file << (stats.totals.assertions.allOk() ? "passed\t" : "failed\t") << place.file << ':' << place.line
             << '\t' << stats.testInfo.name << std::endl;
    }

    void testRunEnded(Catch::TestRunStats const&) override { file << "ended" << std::endl; }

    std::ofstream file{std::getenv("CATCH_OUTCOMES")};
};

}  // namespace

CATCH_REGISTER_LISTENER(OutcomeListener)
