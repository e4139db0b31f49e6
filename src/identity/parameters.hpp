#pragma once

#include <string>
#include <string_view>
#include <vector>

// Finds a name among `name=value` pairs, as any app might.
namespace penstock::identity {

struct Values {
  std::vector<std::string> all;
  bool unclear = false;   // An app could read a value that is not listed.
  bool disputed = false;  // An app could read none of those that are.

  // Whether every app would read the same.
  [[nodiscard]] bool agree() const;
};

std::string decoded(std::string_view text, bool plus_is_space);

class Collector {
 public:
  explicit Collector(std::string_view name);

  // Whether some app would take the field for the wanted one.
  bool wants(std::string_view name);

  // URL-encoded, and joined by `&`.
  void read_pairs(std::string_view text);

  Values finish();

  Values values;

 private:
  std::string_view name_;
  std::string wanted_;
  int fields_ = 0;
  bool seen_by_all_ = false;
};

Values in_query(std::string_view target, std::string_view name);

}  // namespace penstock::identity
