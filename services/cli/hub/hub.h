// From what the user calls a model to a local path.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "services/cli/hub/hub_name.h"
#include "shared/base/options.h"

namespace larder::checkpoint {
struct Checkpoint;
}

namespace larder::cli {

// Throws if the caller has no use for the checkpoint. It may read only the headers.
using CheckpointCheck = std::function<void(const checkpoint::Checkpoint&)>;

// Whether a model must be one that Larder can serve, by its headers, for its weights to be fetched.
enum class Check { kHeaders, kNone };

// Brings the cache up to the hub's `main`, and returns the model's path in it. Under
// HF_HUB_OFFLINE it only looks in the cache. A name that Ollama has gives its blob instead.
std::filesystem::path pull_model(const std::string& model, Check check);

// The same as below, but empty where that would use the network. `model` is then a hub name.
std::optional<std::filesystem::path> find_local_model(const std::string& model);

// An absolute path: of `model` itself if it exists, else of its copy in the hub's cache or in
// Ollama's, else of a new one. Only the last uses the network, and fetches no weight unless its
// headers pass `check`.
std::filesystem::path resolve_model(const std::string& model, const CheckpointCheck& check = {});

// The same, but no weight is fetched if the model could not be served with these options.
std::filesystem::path resolve_model_to_serve(const base::ModelSource& source,
                                             const base::LoadOptions& load,
                                             const base::BudgetOptions& budget,
                                             const std::string& state_dir);

// If the model is one of Ollama's blobs, `mmproj` defaults to its manifest's, where that is usable.
void take_ollamas_projector(const base::ModelSource& source, base::LoadOptions& load);

}  // namespace larder::cli
