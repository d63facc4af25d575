// The words of a swap, which travel over base::LocalSocket. Programs of different releases must be
// able to replace each other, so these never change.
//
//   `larder swap`            each service                its successor
//                    <----   accepted
//   writes the offer
//   ID               ---->   starts it                   checks itself against the instance
//                    <----   ready               <----   ready [CONTEXT], or refused REASON
//   once all are: go ---->   at a commit: go     ---->
//                    <----   left                <----   going
//                            lets its lock go            takes the lock, and serves
//                    <----   serving PID         <----   serving
//   once all are, it
//   makes the offer
//   the record
//   decided          ---->   MAINPID=
//                    <----   done, and ends
//
// A service learns the outcome from the record alone, so all learn the same, whoever dies when. If
// the offer did not become the record, it kills its successor and says `failed REASON`. One that
// had left then runs its own program afresh, and adopts the segments as after a crash.
//
// A gateway never leaves. Its successor accepts nothing before `yours`, which brings the gateway's
// lock. That follows the stored responses, and is followed by each connection as it falls idle.
#pragma once

#include <string_view>

namespace larder::swap::words {

inline constexpr std::string_view kAccepted = "accepted";
inline constexpr std::string_view kReady = "ready";
inline constexpr std::string_view kRefused = "refused ";
inline constexpr std::string_view kGo = "go";
inline constexpr std::string_view kGoing = "going";
inline constexpr std::string_view kLeft = "left";
inline constexpr std::string_view kServing = "serving";
inline constexpr std::string_view kDecided = "decided";
inline constexpr std::string_view kDone = "done";
inline constexpr std::string_view kFailed = "failed ";
// The REASON of a service that has only found the offer withdrawn.
inline constexpr std::string_view kGivenUp = "the swap was given up";

// Each comes with a descriptor.
inline constexpr std::string_view kResponses = "responses";
inline constexpr std::string_view kYours = "yours";
inline constexpr std::string_view kConnection = "connection";

// What a successor is started with: the offer's ID, a socket, and any listening socket.
inline constexpr const char* kOfferVariable = "LARDER_SWAP";
inline constexpr int kPredecessorDescriptor = 3;
inline constexpr int kListenerDescriptor = 4;

}  // namespace larder::swap::words
