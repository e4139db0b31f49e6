#include "store/memory/slots.hpp"

#include <sys/mman.h>

#include <new>

namespace penstock::store::memory {
namespace {

constexpr std::size_t least_mapped_bytes = 64 << 10;

}  // namespace

Slots::Slots(std::size_t count) {
  const std::size_t bytes = count * sizeof(Entry);
  if (bytes < least_mapped_bytes) {
    entries_ = {new Entry[count], count};
    return;
  }
  void* const pages =
      ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (pages == MAP_FAILED) {
    throw std::bad_alloc();
  }
  entries_ = {static_cast<Entry*>(pages), count};
}

Slots::~Slots() {
  if (entries_.size_bytes() < least_mapped_bytes) {
    delete[] entries_.data();
  } else {
    ::munmap(entries_.data(), entries_.size_bytes());
  }
}

}  // namespace penstock::store::memory
