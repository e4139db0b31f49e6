#pragma once

#include <boost/json/object.hpp>

#include "engine/recent_refusals.hpp"
#include "penstock/result.hpp"

// Recent refusals as JSON, for the admin API and for the report that instances share through Redis.
// docs/reference/formats.md describes the report.
namespace penstock::server {

boost::json::object to_json(const engine::RecentRefusal& refusal);

// Takes the most refused, the latest, and the most refused in shadow in turn, for as long as they fit.
std::string write_refusal_report(const engine::RefusalList& list, std::size_t max_bytes);

// A later release may add fields, which are ignored, and kinds of entries, which make the list incomplete.
Result<engine::RefusalList> read_refusal_report(std::string_view report);

}  // namespace penstock::server
