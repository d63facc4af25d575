#include <array>

#include "services/cli/conversion/encoder.h"
#include "services/cli/conversion/form.h"
#include "services/cli/conversion/metadata.h"
#include "services/cli/conversion/partial_output.h"
#include "services/cli/conversion/projector.h"
#include "services/cli/hub/hub.h"
#include "services/cli/terminal/output.h"
#include "services/cli/terminal/progress.h"
#include "services/cli/terminal/stop_signals.h"
#include "services/cli/verbs.h"
#include "shared/base/error.h"
#include "shared/base/hash.h"
#include "shared/base/host.h"
#include "shared/base/parse.h"
#include "shared/base/spelling.h"

namespace larder::cli {
namespace {

using checkpoint::GgufHeader;

// Raise it with any change to the bytes, so that no run goes on from another version's.
constexpr std::uint32_t kEncoderVersion = 1;

struct ConvertOptions {
  std::string model;
  std::string output;
  TypeChoice types;
  bool keeps_draft_head = false;
  std::size_t threads = base::inspect_host().cores;
};

kernels::WeightType parse_type(const std::string& text) {
  constexpr auto kTypes = std::to_array<std::string_view>(
      {"q8_0", "q6_k", "q5_k", "q4_k", "q4_0", "bf16", "f16", "f32"});
  return kernels::find_type(base::upper_case(kTypes[base::parse_choice(text, kTypes)])).value();
}

std::uint64_t job_hash(const checkpoint::Checkpoint& checkpoint, std::string_view header) {
  base::Hash hash;
  hash.add(kEncoderVersion).add(checkpoint.fingerprint).add(header);
  for (const checkpoint::File& file : checkpoint.files) hash.add(file.bytes).add(file.modified_ns);
  return hash.value();
}

// `then` runs before the file takes its name, so that a run which fails there can be resumed.
void write_file(const std::filesystem::path& path, const checkpoint::Checkpoint& checkpoint,
                const std::vector<OutputTensor>& tensors, GgufHeader& header, std::size_t threads,
                const std::function<void()>& then = {}) {
  std::vector<std::uint64_t> sizes;
  std::uint64_t total = 0;
  for (const OutputTensor& tensor : tensors) {
    total += base::round_up(
        sizes.emplace_back(tensor.has_integers
                               ? header.add_integers(tensor.name, tensor.shape)
                               : header.add_tensor(tensor.name, tensor.type, tensor.shape)),
        GgufHeader::kAlignmentBytes);
  }
  const std::string start = header.bytes();
  total += start.size();
  PartialOutput output(path, job_hash(checkpoint, start), total);
  if (output.size() > 0)
    print_note(fmt::format("going on from {} of {}", base::format_bytes(output.size()),
                           base::format_bytes(total)));

  std::optional<Progress> progress(std::in_place, "converting", Progress::Unit::kBytes);
  std::uint64_t end = 0;
  const auto write = [&](std::uint64_t bytes, const auto& make) {
    end += bytes;
    if (end <= output.size()) return;
    check_stop_signals();
    output.append(make());
    progress->show(end, total);
  };
  write(start.size(), [&] { return std::string_view(start); });
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    for (const RowBatch& batch : list_batches(tensors[i])) {
      write(batch.bytes, [&] { return encode(checkpoint, tensors[i], batch, threads); });
    }
    const std::string padding(base::round_up(sizes[i], GgufHeader::kAlignmentBytes) - sizes[i],
                              '\0');
    write(padding.size(), [&] { return std::string_view(padding); });
  }
  progress.reset();
  output.save_progress();
  if (then) then();
  output.finish();
}

std::optional<ProjectorForm> try_projector_form(const checkpoint::Checkpoint& checkpoint) try {
  return make_projector_form(checkpoint);
} catch (const base::Error& error) {
  print_note(fmt::format("the vision tower is left out, so the GGUF will take only text: {}",
                         error.what()));
  return std::nullopt;
}

std::filesystem::path projector_path(const std::filesystem::path& output) {
  const std::string name = output.filename();
  return output.parent_path() /
         fmt::format("mmproj-{}{}", name, base::lower_case(name).ends_with(".gguf") ? "" : ".gguf");
}

families::Family convertible_family(const checkpoint::Checkpoint& checkpoint) {
  if (checkpoint.format == checkpoint::Format::kGguf) {
    base::fail("{} is a GGUF already; convert takes a Hugging Face folder",
               checkpoint.path.string());
  }
  families::Family family = families::recognise(families::Config(checkpoint));
  if (family.gguf_architecture.empty())
    base::fail("GGUF has no architecture for the family {}; serve the folder as it is",
               family.name);
  return family;
}

}  // namespace

void convert(base::Command command, base::Arguments arguments) {
  ConvertOptions options;
  command.options = {
      {"model", "MODEL", "A Hugging Face folder, or org/repo",
       [&](const std::string& text) { options.model = text; }, true},
      {"output", "FILE", "The GGUF file to write",
       [&](const std::string& text) { options.output = text; }, true},
      {"--expert-type", "NAME",
       "For routed experts: q8_0, q6_k, q5_k, q4_k, q4_0, bf16, f16 or f32 [q4_k; MXFP4 stays]",
       [&](const std::string& text) { options.types.experts = parse_type(text); }},
      {"--dense-type", "NAME",
       "For the other matrices: q8_0, q6_k, q5_k, q4_k, q4_0, bf16, f16 or f32 [q8_0]",
       [&](const std::string& text) { options.types.dense = parse_type(text); }},
      {"--draft-head", "", "Keep the MTP head, with which an older llama.cpp may refuse the file",
       [&](const std::string& /*text*/) { options.keeps_draft_head = true; }},
      {"--threads", "N", "Threads that quantize [auto]",
       [&](const std::string& text) { options.threads = base::parse_count(text, 1, 1024); }},
  };
  if (!base::parse_command_line(command, arguments)) return;

  if (!std::filesystem::path(options.output).has_filename())
    base::fail<base::UsageError>("'{}' is not a file's name", options.output);
  defer_stop_signals();
  PartialOutput::check_name(options.output);
  const checkpoint::Checkpoint checkpoint =
      checkpoint::open(resolve_model(options.model, convertible_family));
  families::Family family = convertible_family(checkpoint);
  // GGUF has no form for a block head.
  family.takes_draft_head = options.keeps_draft_head && families::describe(checkpoint).draft_head;
  const std::optional<ProjectorForm> towers = try_projector_form(checkpoint);
  const std::filesystem::path beside = projector_path(options.output);
  if (towers) PartialOutput::check_name(beside);
  family.uses_vision = towers.has_value();
  family.uses_audio = towers && towers->hears;
  GgufForm form = make_form(checkpoint, family, options.types,
                            towers ? towers->of_model : families::GgufSettings());
  if (towers) std::ranges::copy(towers->tensors_of_model, std::back_inserter(form.tensors));
  if (!form.skipped.empty()) print_note("skipping " + form.skipped);
  GgufHeader header;
  add_metadata(checkpoint, form, header);
  write_file(options.output, checkpoint, form.tensors, header, options.threads, [&] {
    if (!towers) return;
    GgufHeader own;
    add_settings(checkpoint, towers->file, own);
    own.add("general.type", "mmproj");
    write_file(beside, checkpoint, towers->file.tensors, own, options.threads);
    print_note(fmt::format("the vision tower is in {}; keep it beside the model", beside.string()));
  });
  print_result(options.output + "\n");
}

}  // namespace larder::cli
