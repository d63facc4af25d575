// What the steward says with a gateway and with a runner, over base::LocalSocket. It outlives
// upgrades of both, so these never change.
//
// A gateway connects once for each request. The connection is the request's lease: its model is not
// unloaded until that closes, and it closes by itself if the gateway dies.
//
//   gateway                  steward                             runner
//   use NAME         ---->   starts a runner, if it must
//                                                        <----   needs LEAST WHOLE WANTED CONTEXT
//                            shrinks or unloads others
//                    <----   loading
//                            memory BYTES                ---->   starts the loader and compute
//                                                        <----   done, or failed REASON
//                    <----   ready INSTANCE, or unknown, or failed REASON
//   failed REASON    ---->   unloads it, if the gateway cannot read its tokenizer
//
//                            memory BYTES                ---->   swaps compute
//                                                        <----   done, or refused
//
//   list             ---->   looks for new downloads
//                    <----   done
//
// The roster is written before each word to a gateway.
#pragma once

#include <cstddef>
#include <string_view>

namespace larder::roster::words {

inline constexpr std::string_view kUse = "use ";
inline constexpr std::string_view kList = "list";
inline constexpr std::string_view kLoading = "loading";
inline constexpr std::string_view kReady = "ready ";
inline constexpr std::string_view kUnknown = "unknown";
inline constexpr std::string_view kFailed = "failed ";

inline constexpr std::string_view kNeeds = "needs ";
inline constexpr std::string_view kMemory = "memory ";
inline constexpr std::string_view kDone = "done";
inline constexpr std::string_view kRefused = "refused";

inline constexpr std::size_t kMostNameBytes = 1024;

}  // namespace larder::roster::words
