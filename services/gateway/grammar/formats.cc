#include "services/gateway/grammar/formats.h"

#include <algorithm>
#include <map>

namespace larder::gateway::grammar {
namespace {

using Formats = std::map<std::string, Format, std::less<>>;

constexpr char kAnything[] = "[^]*";

// RFC 3339, with neither the year 0 nor leap seconds, which most libraries refuse.
void add_times(Formats& formats) {
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  const std::string date =
      "((?!0000)[0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|"
      "(0[13578]|1[02])-31)|([0-9]{2}" +
      fourth + "|" + fourth + "00)-02-29)";
  const std::string minute = "([01][0-9]|2[0-3]):[0-5][0-9]";
  const std::string time = minute + ":[0-5][0-9](\\.[0-9]{1,9})?(Z|[+-]" + minute + ")";
  formats["date"] = formats["full-date"] = {date, "[0-9]{4}-[0-9]{2}-[0-9]{2}"};
  formats["time"] = {time, "[0-9]{2}:[^]*"};
  formats["date-time"] = {date + "T" + time, "[0-9]{4}-[0-9]{2}-[0-9]{2}[^]+"};
  formats["duration"] = {
      fmt::format("P({0}W|({0}Y({0}M({0}D)?)?|{0}M({0}D)?|{0}D)({1})?|{1})", "[0-9]{1,6}",
                  fmt::format("T({0}H({0}M({0}S)?)?|{0}M({0}S)?|{0}S)", "[0-9]{1,6}")),
      "[+-]?P[^]*"};
}

std::string ipv4() {
  const std::string byte = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
  return byte + "(\\." + byte + "){3}";
}

// RFC 4291: eight groups, or fewer around one "::". An IPv4 address may stand for the last two.
std::string ipv6() {
  const auto groups = [](int least, int most) {
    return fmt::format("([0-9a-fA-F]{{1,4}}:){{{},{}}}", least, most);
  };
  const std::string last = "[0-9a-fA-F]{1,4}";
  std::string pure = groups(7, 7) + last, before_ipv4 = groups(6, 6);
  for (int before = 0; before <= 7; ++before) {
    const std::string head = "|" + (before == 0 ? ":" : groups(before, before)) + ":";
    pure += head;
    if (before <= 6) pure += fmt::format("({}{})?", groups(0, 6 - before), last);
    if (before <= 5) before_ipv4 += head + groups(0, 5 - before);
  }
  return "(" + pure + "|(" + before_ipv4 + ")" + ipv4() + ")";
}

void add_addresses(Formats& formats) {
  formats["ipv4"] = {ipv4(), "[0-9]+(\\.[0-9]+){3}"};
  formats["ipv6"] = {ipv6(), "[0-9a-fA-F]*:[0-9a-fA-F]*:[^]*"};
  formats["ipvanyaddress"] = {ipv4() + "|" + ipv6(), kAnything};
  formats["ipv4interface"] = formats["cidrv4"] = {ipv4() + "/(3[0-2]|[12]?[0-9])", kAnything};
  formats["ipv6interface"] =
      formats["cidrv6"] = {ipv6() + "/(12[0-8]|1[01][0-9]|[1-9]?[0-9])", kAnything};
  // Two hyphens as a label's third and fourth characters announce Punycode.
  const std::string label = "(?![^.]{2}--)[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
  formats["hostname"] = formats["idn-hostname"] = {label + "(\\." + label + ")*", "[^:/@ ]+", 253};
  // At this length no part of an address can pass its own limit. The last labels that are left out
  // are reserved (RFC 6761).
  const std::string word = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+";
  formats["email"] =
      formats["idn-email"] = {word + "(\\." + word + ")*@([a-zA-Z0-9]+(-[a-zA-Z0-9]+)*\\.)+" +
                                  "(?!(?i:arpa|invalid|local|localhost|onion|test)$)[a-zA-Z]{2,}",
                              "[^]*@[^]*", 66};
}

// What both RFC 3986 and the WHATWG's URL standard accept.
void add_uris(Formats& formats) {
  const auto characters = [](std::string_view more) {
    return fmt::format("([a-zA-Z0-9._~!$&'()*+,;={}-]|%[0-9a-fA-F]{{2}})", more);
  };
  const std::string path = characters(":@/") + "*";
  const std::string tail = fmt::format("(\\?{0}*)?(#{0}*)?", characters(":@/?"));
  const std::string rest_of_label = "[a-zA-Z0-9_]*(-+[a-zA-Z0-9_]+)*";
  const std::string host = fmt::format(
      "({0}|((?![xX][nN]--)[a-zA-Z0-9]{1}\\.)*(?![xX][nN]--)[a-zA-Z]{1})", ipv4(), rest_of_label);
  const std::string port =
      "([0-9]{1,4}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])";
  const std::string located =
      fmt::format("//({}+@)?{}(:{})?(/{})?", characters(":"), host, port, path);
  const std::string scheme = "[a-z][a-z0-9+.-]*:";
  const std::string uri =
      fmt::format("((?!file:){0}{1}|file:///{2}|(?!(https?|wss?|ftp|file):){0}(?!//){2})", scheme,
                  located, path);
  const std::string relative = fmt::format("{}|(?!//){}*(/{})?", located, characters("@"), path);
  formats["uri"] = formats["iri"] = formats["url"] = {uri + tail, "[a-zA-Z][a-zA-Z0-9+.-]*:[^]*"};
  formats["uri-reference"] =
      formats["iri-reference"] = {"(" + uri + "|" + relative + ")" + tail, kAnything};
  formats["uri-template"] = {"(" + characters(":@/?#") + "|\\{[+#./;?&]?\\w+\\*?(,\\w+\\*?)*\\})*",
                             kAnything};
  const std::string pointer = "(/([^~/]|~[01])*)*";
  formats["json-pointer"] = {pointer, pointer};
  formats["relative-json-pointer"] = {"(0|[1-9][0-9]*)(#|" + pointer + ")", "[0-9][^]*"};
}

void add_codes(Formats& formats) {
  const auto uuid = [](std::string_view version, std::string_view variant) {
    return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]",
                       version, variant);
  };
  const std::string wide = "[^]{32,}";
  formats["uuid"] = formats["guid"] = {uuid("[0-9a-fA-F]", "[0-9a-fA-F]"), wide};
  for (const char* version : {"1", "3", "4", "5", "6", "7", "8"})
    formats[std::string("uuid") + version] = {uuid(version, "[89abAB]"), wide};
  const auto base64 = [](std::string_view letter) {
    return fmt::format("({0}{{4}})*({0}[AQgw]==|{0}{{2}}[AEIMQUYcgkosw048]=)?", letter);
  };
  formats["byte"] = formats["base64"] = {base64("[A-Za-z0-9+/]"), kAnything};
  formats["base64url"] = {base64("[A-Za-z0-9_-]"), kAnything};
  // Google's APIs write numbers that a double cannot hold as strings.
  formats["int64"] = {"0|-?[1-9][0-9]{0,17}", kAnything};
  formats["uint64"] = {"0|[1-9][0-9]{0,18}", kAnything};
  formats["fraction"] = {"-?[0-9]+(/[1-9][0-9]*)?", kAnything};
  formats["decimal"] = {"-?[0-9]+(\\.[0-9]+)?", kAnything};
}

}  // namespace

std::optional<Format> find_format(std::string_view name) {
  static const Formats kFormats = [] {
    Formats formats;
    for (const auto add : {add_times, add_addresses, add_uris, add_codes}) add(formats);
    return formats;
  }();
  const auto found = kFormats.find(name);
  return found == kFormats.end() ? std::nullopt : std::optional(found->second);
}

bool is_descriptive_format(std::string_view name) {
  constexpr std::string_view kNames[] = {
      "",      "binary",   "directory-path", "double", "enum",   "file-path", "float",   "html",
      "int32", "markdown", "password",       "path",   "string", "text",      "textarea"};
  return std::ranges::count(kNames, name) > 0;
}

}  // namespace larder::gateway::grammar
