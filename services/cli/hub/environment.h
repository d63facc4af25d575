// The variables of huggingface_hub and of Ollama, with their meanings and defaults.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace larder::cli {

std::filesystem::path hub_cache_folder();  // HF_HUB_CACHE, HF_HOME, XDG_CACHE_HOME, HOME
std::string hub_endpoint();                // HF_ENDPOINT
std::string hub_token();                   // HF_TOKEN, or the file that `hf auth login` writes
bool hub_is_offline();                     // HF_HUB_OFFLINE

// Where Ollama may keep models: OLLAMA_MODELS, the user's own folder, and the system service's.
std::vector<std::filesystem::path> ollama_folders();

}  // namespace larder::cli
