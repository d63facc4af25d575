// What reading a folder's tower tells `larder convert` about its mmproj file. TowerReader notes
// what a tower looks up, and the tower adds what the two formats hold differently.
#pragma once

#include "shared/families/gguf_notes.h"

namespace larder::families {

struct TowerTensorNote {
  StoredMatrix stored;  // a row for each place in the outermost extent, unless it is a vector
  std::vector<std::uint64_t> shape;
  Order rows, columns;     // of `stored`
  bool is_matrix = false;  // that multiplies
};

struct ProjectorNotes {
  GgufSettings settings;                                       // by their keys after "clip."
  GgufSettings of_model;                                       // for the model's own GGUF
  std::map<std::string, std::vector<float>> vectors_of_model;  // likewise
  std::map<std::string, TowerTensorNote> tensors;              // by GGUF's name
};

}  // namespace larder::families
