#include "project_folder.hpp"

namespace penstock::test {

std::string project_path(const std::string& relative) { return PROJECT_FOLDER "/" + relative; }

}  // namespace penstock::test
