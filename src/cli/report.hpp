#pragma once

#include <boost/json/object.hpp>
#include <string>

namespace penstock::cli {

std::string report_as_text(const boost::json::object& object);

// Returns one page that needs no other file.
std::string report_as_html(const boost::json::object& report);

}  // namespace penstock::cli
