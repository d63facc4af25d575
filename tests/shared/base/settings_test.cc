#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "shared/base/error.h"
#include "shared/base/parse.h"
#include "shared/base/read_file.h"
#include "shared/base/settings_file.h"
#include "shared/base/settings_flags.h"
#include "shared/base/settings_table.h"

namespace larder::base {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;
using Words = std::vector<std::string>;

Settings parse(Words words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());
  return parse_settings({"test"}, arguments).value();
}

class SettingsTest : public testing::Test {
 protected:
  void SetUp() override { ::unsetenv(kApiKeyVariable); }
  void TearDown() override { std::filesystem::remove(path_); }

  const std::string& file(std::string_view text) {
    std::ofstream(path_, std::ios::binary) << text;
    return path_;
  }

 private:
  std::string path_ = fmt::format("{}larder-settings-{}.yaml", testing::TempDir(), ::getpid());
};

TEST(Sizes, AreBinaryHoweverSpelt) {
  const std::pair<const char*, std::uint64_t> cases[] = {
      {"4096", 4096},         {"7b", 7},
      {"3K", 3 * kKiB},       {"512M", 512 * kMiB},
      {"24G", 24 * kGiB},     {"24GiB", 24 * kGiB},
      {" 24 gb ", 24 * kGiB}, {"1.5g", 1536 * kMiB},
      {"2T", 2048 * kGiB}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(parse_size(text).of(1), bytes) << text;
}

TEST(Sizes, WholePercentagesRoundDownExactly) {
  for (std::uint64_t percent = 1; percent <= 100; ++percent) {
    for (const std::uint64_t whole : {7, 100, 768, 19200}) {
      EXPECT_EQ(parse_size(fmt::format("{}%", percent)).of(whole), percent * whole / 100);
    }
  }
}

TEST(Sizes, NonsenseIsRefused) {
  for (const char* text : {"", "G", "0", "-1G", "1,5G", "24X", "24GG", "1G2", "0%", "101%", "nan",
                           "inf%", "0.1", "99999999999T", "0x10"}) {
    EXPECT_THROW(parse_size(text), UsageError) << text;
  }
}

TEST(Sizes, ArePrintedInTheirUnit) {
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(1536), "1.5 KiB");
  EXPECT_EQ(format_bytes(5 * kGiB + 100 * kMiB), "5.1 GiB");
}

TEST_F(SettingsTest, TokenCountsTakeABinaryUnit) {
  const Settings settings = parse({"--context", "32k", "--prefill-chunk= 2K", "-n1m"});
  EXPECT_EQ(settings.context, 32768);
  EXPECT_EQ(settings.prefill_chunk, 2048);
  EXPECT_EQ(settings.defaults.max_tokens, 1048576);
  EXPECT_EQ(read_settings_file(file("context: 128K\n")).context, 131072);
  EXPECT_THAT(settings_arguments(parse({"-n", "-1", "--seed", "-1"})), IsEmpty());
  // The last would wrap around to 1,024.
  for (const char* text : {"k", "0k", "-1k", "1kk", "1g", "1.5k", "18014398509481985k"}) {
    EXPECT_THROW(parse_tokens(text, 1, INT64_MAX), UsageError) << text;
  }
}

TEST_F(SettingsTest, EveryFlagReachesItsFieldAndThenAService) {
  const Settings given = parse({"--model=-odd [a,b] 'name'.gguf",
                                "--instance=a.1",
                                "--host=[::1]",
                                "--port=0",
                                "--api-key=secret",
                                "--isolate-keys=off",
                                "--tls-cert=c.pem",
                                "--tls-key=k.pem",
                                "--models=a b, org/c:Q4",
                                "--temperature=0.7",
                                "--top-k=-1",
                                "--top-p=0.95",
                                "--min-p=1e-2",
                                "--repetition-penalty=1.05",
                                "--presence-penalty=-1.5",
                                "--frequency-penalty=2",
                                "--seed=9223372036854775807",
                                "-n5",
                                "--reasoning-effort=Low",
                                "--chat-template-kwargs={\"b\": 1,\n\"a\": [2]}",
                                "--expert-top-k=6",
                                "--expert-top-p=0.9",
                                "--expert-stickiness=0.5",
                                "--memory=33.3%",
                                "--expert-cache=MIN",
                                "--kv-cache=20%",
                                "--context=512",
                                "--parallel=256",
                                "--threads=1024",
                                "--prefill-chunk=16384",
                                "--kv-type=F32",
                                "--isa=AVX2",
                                "--io=io_uring",
                                "--log-level=Error",
                                "--queue=0",
                                "--state-dir=/a b/",
                                "--state-size=1.5g",
                                "--watchdog=5",
                                "--read-timeout=7",
                                "--dense-type=Q4_K",
                                "--prefetch=Off",
                                "--speculation=on",
                                "--gpu=2, Vulkan:0,cuda:2",
                                "--gpu-memory=50%",
                                "--gpu-offload=ON",
                                "--alias=a b",
                                "--chat-template=t.jinja",
                                "--allow-hosts=A, b",
                                "--allow-origins=HTTP://a:1/,*",
                                "--rope-scaling=YaRN:4:32768",
                                "--image-max-tokens=256",
                                "--mmproj=a b.gguf",
                                "--mirror=/a, b",
                                "--mirror=c",
                                "--public-metrics=On",
                                "--drain=9",
                                "--workers=A:07, [::1]:8",
                                "--worker-key=k",
                                "--share=2 - 3/4",
                                "--trace=a b.jsonl"});
  EXPECT_EQ(given.server.first_api_key(), "secret");
  const Words passed = settings_arguments(given);
  EXPECT_EQ(passed.size(), settings_table().size());  // less the key, and with a second mirror
  const Settings got = parse(passed);
  EXPECT_THAT(got.source.mirrors, testing::ElementsAre("/a, b", "c"));
  EXPECT_DOUBLE_EQ(got.sizing().kv_cache.value().share, 0.2);
  EXPECT_THAT(got.models, testing::ElementsAre("a b", "org/c:Q4"));
  EXPECT_EQ(got.server.tls_cert, "c.pem");
  EXPECT_EQ(got.server.tls_key, "k.pem");
  EXPECT_TRUE(got.server.public_metrics);
  EXPECT_FALSE(got.server.isolate_keys);
  EXPECT_EQ(got.defaults.temperature, 0.7);
  EXPECT_EQ(got.defaults.top_k, 0);
  EXPECT_EQ(got.defaults.dials(), (kernels::Dials{6, 0.9F, 0.5F}));
  EXPECT_EQ(got.defaults.top_p, 0.95);
  EXPECT_EQ(got.defaults.min_p, 0.01);
  EXPECT_EQ(got.defaults.repetition_penalty, 1.05);
  EXPECT_EQ(got.defaults.presence_penalty, -1.5);
  EXPECT_EQ(got.defaults.frequency_penalty, 2);
  EXPECT_EQ(got.defaults.seed, INT64_MAX);
  EXPECT_EQ(got.defaults.max_tokens, 5);
  EXPECT_EQ(got.defaults.reasoning_effort, "low");
  EXPECT_EQ(got.defaults.chat_template_kwargs, "{\"b\": 1,\n\"a\": [2]}");
  EXPECT_EQ(got.drain_s, 9);
  EXPECT_THAT(got.workers.addresses, testing::ElementsAre("a:7", "[::1]:8"));
  EXPECT_EQ(got.workers.key_file, "k");
  EXPECT_EQ(got.load.share.value().begin(10), 2);
  EXPECT_EQ(got.load.share.value().end(10), 7);
  EXPECT_EQ(got.source.model, "-odd [a,b] 'name'.gguf");
  EXPECT_EQ(got.instance, "a.1");
  EXPECT_EQ(got.server.host, "::1");
  EXPECT_EQ(got.server.port, 0);
  EXPECT_THAT(got.server.allowed_origins, testing::ElementsAre("http://a:1", "*"));
  EXPECT_EQ(got.load.rope_scaling, given.load.rope_scaling);
  EXPECT_THAT(got.load.rope_scaling,
              testing::HasSubstr(R"("original_max_position_embeddings":32768)"));
  EXPECT_EQ(got.server.first_api_key(), "");
  EXPECT_EQ(got.memory.value().share, given.memory.value().share);
  EXPECT_EQ(got.memory.value().of(1000), 333);
  EXPECT_EQ(got.expert_cache.value().of(1000), 0);
  EXPECT_EQ(got.context, 512);
  EXPECT_EQ(got.parallel, 256);
  EXPECT_EQ(got.threads, 1024);
  EXPECT_EQ(got.prefill_chunk, 16384);
  EXPECT_EQ(got.kv_type, KvType::kF32);
  EXPECT_EQ(got.load.dense_type, "q4_k");
  EXPECT_EQ(got.prefetch, Switch::kOff);
  EXPECT_EQ(got.load.speculation, Switch::kOn);
  EXPECT_EQ(got.gpus, (std::vector<kernels::gpu::CardName>{{.number = 2},
                                                           {kernels::gpu::Backend::kVulkan, 0}}));
  EXPECT_EQ(got.gpu_memory.value().of(1000), 500);
  EXPECT_EQ(got.gpu_offload, Switch::kOn);
  EXPECT_EQ(got.trace, "a b.jsonl");
  EXPECT_EQ(got.queue, 0);
  EXPECT_EQ(got.state_dir, "/a b/");
  EXPECT_EQ(got.state_bytes, 1536 * kMiB);
  EXPECT_EQ(got.watchdog_s, 5);
  EXPECT_EQ(got.isa, "avx2");
  EXPECT_EQ(got.io, IoMethod::kIoUring);
  EXPECT_EQ(got.log_level, LogLevel::kError);
}

TEST_F(SettingsTest, TheBudgetCountsSettingsOfOtherGroups) {
  const BudgetOptions plain = parse({}).budget();
  EXPECT_TRUE(plain.sizing.speculates);
  EXPECT_EQ(plain.gpus, std::nullopt);
  EXPECT_FALSE(plain.saves_state);
  const BudgetOptions given =
      parse({"--speculation=off", "--workers=a:1,b:2", "--gpu=off", "--state-dir=d"}).budget();
  EXPECT_FALSE(given.sizing.speculates);
  EXPECT_EQ(given.sizing.workers, 2);
  EXPECT_EQ(given.gpus, 0);
  EXPECT_TRUE(given.saves_state);
}

TEST_F(SettingsTest, BadFlagsAreRefusedByName) {
  const std::pair<Words, const char*> cases[] = {
      {{"--prot", "80", "m"}, "unknown flag --prot; did you mean --port?"},
      {{"--expert_cache=1G"}, "did you mean --expert-cache?"},
      {{"--mem", "1G"}, "did you mean --memory?"},
      {{"one", "two"}, "unexpected argument 'two'"},
      {{"--port"}, "--port needs a value"},
      {{"--port", "65536"}, "--port: '65536' is not a whole number from 0 to 65535"},
      {{"--threads", "0"}, "from 1 to 1024"},
      {{"--threads", "1025"}, "from 1 to 1024"},
      {{"--parallel", "257"}, "from 1 to 256"},
      {{"--prefill-chunk", "16385"}, "from 1 to 16384"},
      {{"--context", "-1"}, "--context"},
      {{"--context", "4kb"}, "such as 4096 or 4k"},
      {{"--prefill-chunk", "17k"}, "from 1 to 16384"},
      {{"--memory", "min"}, "not a size"},
      {{"--gpu", "metal:0"}, "not auto, off or devices, such as 0,1 or vulkan:0"},
      {{"--gpu", "0,64"}, "from 0 to 63"},
      {{"--isa", "sse"}, "auto, reference, avx2, avxvnni"},
      {{"--instance", "../x"}, "--instance"},
      {{"--instance", std::string(49, 'x')}, "1 to 48"},
      {{"--host", "localhost:80"}, "bare address"},
      {{"--api-key", "a\rb"}, "printable ASCII"},
      {{"--api-key", "a b"}, "printable ASCII"},
      {{"--top-p", "1.1"}, "--top-p"},
      {{"--reasoning-effort", "a\"b"}, "one word"},
      {{"--chat-template-kwargs", "[1]"}, "not a JSON object"},
      {{"--chat-template-kwargs", "{a: 1}"}, "--chat-template-kwargs"},
      {{"--config", "/no/such.yaml"}, "/no/such.yaml"}};
  for (const auto& row : cases) {
    EXPECT_THAT([&] { parse(row.first); }, ThrowsMessage<UsageError>(HasSubstr(row.second)));
  }
}

TEST_F(SettingsTest, AFlagWinsOverTheEnvironmentAndThatOverTheFile) {
  const std::string& path = file("model: a\nport: 1\nthreads: 2\nparallel: 3\napi-key: file\n");
  EXPECT_EQ(parse({"--config", path}).source.model, "a");
  EXPECT_EQ(parse({"--config", path}).server.first_api_key(), "file");
  ::setenv(kApiKeyVariable, "variable", 1);
  const Settings settings = parse({"--port", "9", "b", "--config", path, "--threads", "auto"});
  EXPECT_EQ(settings.source.model, "b");
  EXPECT_EQ(settings.server.port, 9);
  EXPECT_EQ(settings.threads, std::nullopt);
  EXPECT_EQ(settings.parallel, 3);
  EXPECT_EQ(settings.server.first_api_key(), "variable");
  EXPECT_EQ(parse({"--api-key", "flag", "--config", path}).server.first_api_key(), "flag");
}

TEST_F(SettingsTest, AFileReadsTheSameHoweverItWasSaved) {
  for (const char* text : {"port: 90\nkv-type: f32\n", "\xef\xbb\xbfport: 90\r\nkv-type: F32\r\n",
                           "---\nport: '90'  # note\n\nkv-type: \"f32\"\nmodel:\n...\n",
                           "{port: 90, kv-type: f32}", "# note\rport: 90\rkv-type: f32\r"}) {
    EXPECT_EQ(settings_arguments(read_settings_file(file(text))),
              (Words{"--port=90", "--kv-type=f32"}))
        << text;
  }
  EXPECT_THAT(settings_arguments(read_settings_file(file("# nothing\n"))), IsEmpty());
}

TEST_F(SettingsTest, KeysComeAsAListAndMayHoldCommas) {
  const Words keys{"a,b", "c"};
  EXPECT_EQ(parse({"--api-key", "a,b", "--api-key", "c", "--api-key", "c"}).server.api_keys, keys);
  EXPECT_EQ(read_settings_file(file("api-key: ['a,b', c]\n")).server.api_keys, keys);
  EXPECT_EQ(read_settings_file(file("api-key: a,b\n")).server.api_keys, Words{"a,b"});
  ::setenv(kApiKeyVariable, "a,b\r\nc\n", 1);
  EXPECT_EQ(parse({"--config", file("api-key: [d, e]\n")}).server.api_keys, keys);
  EXPECT_THAT(settings_arguments(parse({})), IsEmpty());
}

TEST_F(SettingsTest, TemplateVariablesMayBeAMapping) {
  const std::string& path =
      file("chat-template-kwargs:\n  z: False\n  a: ['1', 1, -2.5, no, ~, {b: 'true', c: 007}]\n");
  EXPECT_EQ(read_settings_file(path).defaults.chat_template_kwargs,
            R"({"z":false,"a":["1",1,-2.5,"no",null,{"b":"true","c":"007"}]})");
}

TEST_F(SettingsTest, ABadFileIsRefusedByLine) {
  const std::pair<std::string, const char*> cases[] = {
      {"port: 1\nthread: 2\n", ".yaml:2: unknown setting 'thread'; did you mean 'threads'?"},
      {"top_k: 2\n", "did you mean 'top-k'?"},
      {"ctx-size: 4096\n", "Larder:    --context"},
      {"num_ctx: 4096\n", "Larder:    --context"},
      {"colour: red\n", "unknown setting 'colour'; the settings are"},
      {"port: 1\nport: 2\n", ":2: port is set twice"},
      {"memory: lots\n", ":1: memory: 'lots' is not a size"},
      {"chat-template-kwargs: &a {b: *a}\n", "limit"},
      {"model: [a, b]\n", "takes a single value"},
      {"port: 1\nmodel: 'a' b\n", ":2: not valid YAML"},
      {",", "one YAML document"},
      {"port=1\n", "'name: value'"},
      {"port: 1\n---\nport: 2\n", "one YAML document"},
      {std::string(50000, '['), "not valid YAML"},
      {std::string(70000, '#'), "limit"}};
  for (const auto& row : cases) {
    EXPECT_THAT([&] { read_settings_file(file(row.first)); },
                ThrowsMessage<UsageError>(HasSubstr(row.second)));
  }
}

TEST_F(SettingsTest, OnlyLoopbackGoesWithoutAKey) {
  for (const char* host : {"127.0.0.1", "127.8.9.1", "::1", "localhost"}) {
    EXPECT_NO_THROW(require_api_key_off_loopback({.host = host})) << host;
  }
  for (const char* host : {"0.0.0.0", "::", "192.0.2.1", "127.0.0.1.example", "0"}) {
    EXPECT_THROW(require_api_key_off_loopback({.host = host}), UsageError) << host;
    EXPECT_NO_THROW(require_api_key_off_loopback({.host = host, .api_keys = {"k"}})) << host;
  }
}

TEST_F(SettingsTest, TheSampleFileAndTheManualNameEverySetting) {
  const std::string sample = read_file("configs/larder.yaml");
  const std::string manual = read_file("docs/cli.md");
  for (const Setting& setting : settings_table()) {
    EXPECT_THAT(sample, HasSubstr(fmt::format("\n{}:", setting.name)));
    EXPECT_THAT(manual, HasSubstr(fmt::format("| `{}` |", setting.name)));
  }
  EXPECT_THAT(settings_arguments(read_settings_file("configs/larder.yaml")), IsEmpty());
}

}  // namespace
}  // namespace larder::base
