#pragma once

#include <optional>
#include <string>

#include "base/descriptor.hpp"
#include "penstock/result.hpp"
#include "store/changes.hpp"

namespace penstock::store::memory {

class MemoryStore;

// The file that carries a memory store across a restart. docs/reference/formats.md gives its layout.
class Snapshot {
 public:
  // Fails if the folder cannot be written, or another process uses the file.
  static Result<Snapshot> claim(std::string path);

  // Fills a store that has not been used yet. A missing file is no error, and a damaged one is set aside
  // with a line in the log. One that cannot be read, or is from a later version, is an error.
  std::optional<Error> restore(MemoryStore& store, const Replica* table = nullptr) const;

  // Replaces the file whole or not at all. Decisions go on meanwhile: it locks one small slice at a time.
  std::optional<Error> save(MemoryStore& store, const std::vector<Change>& table = {}) const;

 private:
  Snapshot(std::string path, Descriptor lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  std::string path_;
  Descriptor lock_;
};

}  // namespace penstock::store::memory
