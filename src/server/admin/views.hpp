#pragma once

#include <string>

#include "server/site.hpp"

// This instance's state, for those who watch it.
namespace penstock::server::admin {

// In Prometheus's text format.
std::string metrics(const Site& site);

// In JSON, for the dashboard.
std::string status(const Site& site);

}  // namespace penstock::server::admin
