#pragma once

#include <boost/json/object.hpp>
#include <span>

// Turns the admin API's answers into text for a terminal.
namespace penstock::cli {

// Returns the items of an answer's list, or none if it has no such list.
std::span<const boost::json::value> items_at(const boost::json::object& answer, std::string_view name);

std::string format_explanation(const boost::json::object& answer);

// Compares a subject's explanations from before and after `reset`, `unblock` or `override set`. Returns a
// line for each thing that the operator may not expect.
std::string describe_what_remains(const std::string& command, const boost::json::object& before,
                                  const boost::json::object& after);

// Returns the notes of an explanation that name a limit which needs more attributes.
std::string describe_unreached(const boost::json::object& explanation);

// For every command but `explain`.
std::string format_changes(const std::string& command, const boost::json::object& answer);

}  // namespace penstock::cli
