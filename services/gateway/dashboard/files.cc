#include "services/gateway/dashboard/files.h"

#include <algorithm>

namespace larder::gateway::dashboard {
namespace {

using namespace std::string_view_literals;

struct File {
  std::string_view path;
  std::string_view content;
};

constexpr File kFiles[] = {
#include <libraries.inc>
#include <page.inc>
};

// Nothing inline runs or styles, and nothing comes from another host or goes to one.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const File* find(std::string_view path) {
  return std::ranges::find(kFiles, path == "/" ? "/index.html" : path, &File::path);
}

const char* content_type(std::string_view path) {
  if (path.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (path.ends_with(".css")) return "text/css; charset=utf-8";
  if (path.ends_with(".woff2")) return "font/woff2";
  return path.ends_with(".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

}  // namespace

bool has_file(std::string_view path) { return find(path) != std::end(kFiles); }

std::unique_ptr<http::Reply> file_reply(std::string_view path) {
  return http::whole_reply(
      std::string(find(path)->content),
      {.headers = {{"Content-Type", content_type(path)},
                   {"Content-Security-Policy", kPolicy},
                   {"Referrer-Policy", "no-referrer"},
                   {"X-Content-Type-Options", "nosniff"},
                   {"X-DNS-Prefetch-Control", "off"},
                   {"Cache-Control", path.starts_with("/lib/") ? "max-age=86400" : "no-cache"}}});
}

}  // namespace larder::gateway::dashboard
