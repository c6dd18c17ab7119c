#include "harness/diff/diff.hpp"

#include <cctype>

#include "engine/base/error.hpp"
#include "harness/cli/command.hpp"
#include "harness/cli/diff_accept.hpp"
#include "harness/cli/diff_files.hpp"
#include "harness/cli/diff_output.hpp"

namespace lockstep::cli {
namespace {

struct DiffCommand {
  std::string expected_path;
  std::string actual_path;
  std::vector<std::string> more_dumps;
  std::string map_file;
  std::string noise_path;
  std::string precision;
  DiffOptions options;
  DiffFiles files;
  bool list = false;
  bool accept = false;
  std::optional<double> max_size;

  void run(Console& console, Json& document, Checklist& items) {
    ToleranceOverrides& tolerance = options.tolerance;
    require(
        int(tolerance.exact) + int(!precision.empty()) + int(tolerance.rtol || tolerance.atol) <= 1,
        "--exact, --precision and --rtol or --atol each set the tolerance: choose one");
    for (char& c : precision) c = char(std::tolower(uint8_t(c)));  // as in "TF32"
    if (!precision.empty()) tolerance.precision = parse_precision(precision);
    if (!map_file.empty()) options.map = read_name_map(map_file);
    if (!accept) return compare(console, document, items);
    require(noise_path.empty(), "--accept measures the noise itself: give it that dump as well");
    require(files.map_to_write.empty() && files.logits.empty(),
            "--write-map and --logits are for a comparison, and --accept makes none");
    more_dumps.insert(more_dumps.begin(), actual_path);
    accept_golden(expected_path, more_dumps, {options, files.raw, max_size}, list, console,
                  document, items);
  }

  void compare(Console& console, Json& document, Checklist& items) {
    require(more_dumps.empty(), "diff compares two dumps, and only --accept takes more");
    require(!max_size, "--max-size is that of a golden, so it needs --accept");
    options.may_guess = files.may_guess(options.map);
    const std::optional<DumpGolden> golden = read_dump_golden(expected_path);
    if (golden) golden->add_to(options);
    const ToleranceOverrides& tolerance = options.tolerance;
    require(noise_path.empty() || !(tolerance.exact || tolerance.rtol || tolerance.atol),
            "--noise measures the tolerance, so --exact, --rtol and --atol cannot set it too");
    Dump noise = noise_path.empty() ? Dump() : open_values(noise_path);
    options.noise = noise_path.empty() ? nullptr : &noise;
    const auto [expected, actual] =
        files.open(golden ? golden->dump : open_dump_or_raw(expected_path), actual_path,
                   options.map, options.noise ? &noise : nullptr);
    const DiffReport report = diff_dumps(expected, actual, options, items,
                                         [&](const std::string& name, int64_t done, int64_t total) {
                                           console.progress(name, done, total);
                                         });
    std::vector<std::string> notes = files.finish(report, items, document);
    if (golden) {
      std::ranges::copy(describe_golden(*golden), std::back_inserter(notes));
      document["golden"] = golden_json(*golden);
    }
    print_diff(console, report, items, notes, list);
    add_to_json(document, report);
  }
};

Action define_diff(Options& options) {
  auto command = std::make_shared<DiffCommand>();
  ToleranceOverrides& tolerance = command->options.tolerance;
  options.file("EXPECTED", command->expected_path,
               "The side that you trust: .npy, .npz, torch.save, safetensors, GGUF, HDF5, "
               "ONNX .pb, raw .bin, a folder, or a golden");
  options.file("ACTUAL", command->actual_path, "The side under test, in any of those formats");
  options.texts("FILE", command->more_dumps, "With --accept, dumps of other correct machines");
  options.flag("--accept", command->accept,
               "Store ACTUAL as the golden EXPECTED, with the noise that further dumps show");
  options.real("--max-size", command->max_size, 0, 1e6,
               "The golden's size in MB, for which its largest tensors become sketches "
               "(default: 10)");
  options.text("--precision", command->precision,
               "What the model computed in: f64, f32, tf32, f16 or bf16 (default: the narrower "
               "storage type)");
  options.file("--noise", command->noise_path,
               "A second correct run, such as the reference model in the port's precision: its "
               "errors set each tensor's tolerance");
  options.flag("--gradients", command->options.gradients,
               "The tensors are gradients, though their names and order do not say so");
  options.flag("--any-layout", command->options.any_layout,
               "Pass a tensor whose values agree once it is transposed or reshaped");
  options.real("--rtol", tolerance.rtol, 0, 1,
               "Instead allow each element atol + rtol * |expected|, as NumPy does");
  options.real("--atol", tolerance.atol, 0, 1e300, "See --rtol. The one left out is 0");
  options.flag("--exact", tolerance.exact, "Instead allow no difference at all");
  options.file("--map", command->map_file, "A file of lines EXPECTED_NAME = ACTUAL_NAME");
  options.flag("--common", command->options.only_common,
               "Compare the tensors that both sides have, and waive the rest");
  command->files.define(options);
  options.flag("--list", command->list, "Also print a line for every tensor");
  return action_of(command);
}

const Register<Command> diff_command(Command{"diff",
                                             "Find where two dumps of tensors diverge, and why",
                                             "lockstep diff cpu.npz gpu.safetensors", define_diff});

}  // namespace
}  // namespace lockstep::cli
