#pragma once

#include <string>
#include <vector>

namespace penstock::cli {

using Row = std::vector<std::string>;

// Aligns columns with spaces. Rows must be equally long.
std::string format_table(const std::vector<Row>& rows);

}  // namespace penstock::cli
