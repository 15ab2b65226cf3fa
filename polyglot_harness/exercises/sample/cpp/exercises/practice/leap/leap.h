#pragma once

namespace leap {

}  // namespace leap
