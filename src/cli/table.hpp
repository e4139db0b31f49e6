#pragma once

#include <string>
#include <vector>

namespace penstock::cli {

using Row = std::vector<std::string>;

// Columns aligned by spaces. The rows are all as long.
std::string format_table(const std::vector<Row>& rows);

}  // namespace penstock::cli
