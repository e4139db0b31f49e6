#pragma once

#include <boost/json/object.hpp>
#include <span>

#include "engine/recent_refusals.hpp"
#include "penstock/result.hpp"

// Recent refusals as JSON, for the admin API and for the report that instances share through Redis.
// docs/reference/formats.md describes the report.
namespace penstock::server {

boost::json::object to_json(const engine::RecentRefusal& refusal);

// Takes the most refused and the latest in turn, real and shadow ones alike, for as long as they fit.
std::string write_refusal_report(std::span<const engine::RecentRefusal> refusals, std::size_t max_bytes);

// Ignores fields that it does not know, so that a later release may add some.
Result<std::vector<engine::RecentRefusal>> read_refusal_report(std::string_view report);

}  // namespace penstock::server
