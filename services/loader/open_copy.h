// One copy of one of the model's files, open for the loader's reads. A read in flight shares in
// owning it.
#pragma once

#include <cstdint>
#include <optional>

#include "shared/mirror/copies.h"

namespace larder::loader {

struct OpenCopy {
  // With `try_direct`, it is read past the page cache if its file system allows. Throws.
  OpenCopy(mirror::Copy copy, std::size_t on_drive, bool original, bool try_direct);

  // As store::ReadFailure has it. A write sets the time before it changes a byte, so a look after
  // a read covers the read.
  std::optional<int> find_change() const;

  // These wait for the drive, and throw unless it gives a block of an unchanged file, or all these.
  void try_reading() const;
  void read_through(mirror::Extent extent) const;

  int descriptor() const { return place.file.held->get(); }

  mirror::Copy place;  // its file is open for this copy alone
  std::size_t drive;
  bool is_original;  // which may go on serving after it is deleted
  bool direct = false;
  std::uint64_t piece_bytes = 0;  // of one request to its drive
};

}  // namespace larder::loader
