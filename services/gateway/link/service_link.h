// The gateway's connection to one service, driven by the loop. Each new connection begins with a
// StatusQuery, and nothing that was sent on an old one is delivered on it. Only the loop's thread
// may use it.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "services/gateway/http/loop.h"
#include "shared/wire/messages.h"

namespace larder::gateway::link {

class ServiceLink {
 public:
  using OnMessage = std::function<void(const wire::Message&)>;

  // The callbacks run from the loop, never from within send().
  ServiceLink(http::Loop& loop, std::string endpoint, OnMessage on_message, http::Task on_loss);
  ~ServiceLink();

  void send(const wire::Message& message);

 private:
  struct Connection;

  void connect();
  void receive();

  http::Loop& loop_;
  std::string endpoint_;
  OnMessage on_message_;
  http::Task on_loss_;
  http::Timer after_send_;
  std::unique_ptr<Connection> connection_;
};

}  // namespace larder::gateway::link
