#pragma once

#include "replay/logs/fields.hpp"

namespace penstock::replay {

// Whether the text has the form of a host name. A number, a time and a mistyped address do not.
bool is_host_name(std::string_view text);

// A client field, cut before its last hop. A single address is a chain without earlier hops.
struct Chain {
  std::string_view earlier_hops;
  std::string_view last_hop;
};

// Returns nothing unless the last hop is an address. A client can put any text in the earlier ones.
std::optional<Chain> split_chain(std::string_view field);

// Checks the client field of each request, and watches for signs that it does not hold the real client.
// All the logs of a run share one. Not thread-safe.
class ClientReader {
 public:
  explicit ClientReader(const FieldMap& field_map);

  // Returns whether the client slot is empty, or holds an address, a forwarding chain or a host name. A chain
  // is replaced by its last hop, with the others in the forwarded slot, as a server behind those proxies
  // would see it. Without trusted proxies it is replaced by a guess.
  bool read(std::span<std::string_view> values, LineFields& fields);

  // Each is one or more sentences, with a remedy.
  [[nodiscard]] std::vector<std::string> warnings() const;

 private:
  // An entry of the Misra-Gries summary, which finds the most frequent addresses in fixed space.
  struct Frequent {
    net::IpAddress address;
    std::int64_t weight = 0;    // At 0, another address may take the entry.
    std::int64_t requests = 0;  // Since the address took the entry, so never too many.
  };

  // The same summary with a single entry, for clients that are host names.
  struct FrequentName {
    std::string name;
    std::int64_t weight = 0;
    std::int64_t requests = 0;
  };

  void guess(std::string_view field, const Chain& chain, std::span<std::string_view> values,
             LineFields& fields);
  void count(const net::IpAddress& client);
  void count_name(std::string_view name);
  [[nodiscard]] bool is_nearly_all(std::int64_t requests) const;
  [[nodiscard]] std::optional<std::string> proxy_warning() const;

  std::optional<policy::ClientIp> client_ip_;
  policy::ClientIp likely_proxies_;
  std::array<Frequent, 6> frequent_{};
  FrequentName frequent_name_;
  std::int64_t requests_ = 0;
  std::int64_t guesses_ = 0;
  std::string first_guess_;
};

}  // namespace penstock::replay
