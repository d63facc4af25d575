// The models that a gateway serves: one that is always loaded, or several that a steward loads.
// Only the loop's thread may use these.
#pragma once

#include <memory>
#include <string>

#include "services/gateway/served.h"
#include "shared/roster/roster.h"

namespace larder::gateway {

// Keeps a model loaded for as long as it lives.
class Lease {
 public:
  virtual ~Lease() = default;

  // Null until the model can serve, and then `wake` is called. Throws a RequestError.
  virtual std::shared_ptr<Served> poll() = 0;
};

// A search for new downloads.
class Search {
 public:
  virtual ~Search() = default;

  // Until it is, `wake` is still to be called.
  virtual bool is_over() = 0;
};

class Models {
 public:
  virtual ~Models() = default;

  virtual bool has_steward() const = 0;
  virtual roster::Roster roster() const = 0;

  // Null unless it is loaded.
  virtual std::shared_ptr<Served> find(const roster::Entry& entry) const = 0;
  // The loaded one that a request last named, or null.
  virtual std::shared_ptr<Served> latest() const = 0;
  // Of each loaded model.
  virtual bool has_heard_from_services() const = 0;

  // `name` is a request's, and may be empty. Neither result may outlive this.
  virtual std::unique_ptr<Lease> lease(const std::string& name, http::Task wake) = 0;
  virtual std::unique_ptr<Search> search(http::Task wake) = 0;
};

std::unique_ptr<Models> one_model(roster::Card card, std::shared_ptr<Served> served);

// Throws a RequestError that lists the models there are.
const roster::Entry& require_entry(const roster::Roster& roster, std::string_view name);
[[noreturn]] void refuse_name(const roster::Roster& roster, std::string_view name);

}  // namespace larder::gateway
