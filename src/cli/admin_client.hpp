#pragma once

#include <boost/json/object.hpp>
#include <optional>
#include <string>

#include "net/endpoint.hpp"
#include "net/tls_options.hpp"

namespace penstock::cli {

struct AdminPort {
  net::Endpoint address;
  std::string token{};
  std::optional<net::TlsOptions> tls{};
};

// One request to the admin API: a POST, or a GET if `body` is empty. An answer other than 200 is an error.
Result<boost::json::object> ask_admin(const AdminPort& port, const std::string& target,
                                      const std::string& body);

}  // namespace penstock::cli
