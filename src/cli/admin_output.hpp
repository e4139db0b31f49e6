#pragma once

#include <boost/json/object.hpp>
#include <span>

// Turns the admin API's answers into text for a terminal.
namespace penstock::cli {

// Returns the items of an answer's list, or none if it has no such list.
std::span<const boost::json::value> items_at(const boost::json::object& answer, std::string_view name);

std::string format_explanation(const boost::json::object& answer);

// For every command but `explain`.
std::string format_changes(const std::string& command, const boost::json::object& answer);

}  // namespace penstock::cli
