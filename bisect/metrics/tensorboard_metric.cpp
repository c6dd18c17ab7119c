// tensorboard:PATH#TAG

#include "bisect/metrics/event_file.hpp"
#include "bisect/metrics/formats.hpp"
#include "bisect/metrics/fresh_files.hpp"

namespace lockstep::bisect {
namespace {

/// One tag in one folder, which TensorBoard calls a run.
struct TagInFolder {
  std::string tag;
  fs::path folder;

  bool operator<(const TagInFolder& other) const {
    return std::tie(tag, folder) < std::tie(other.tag, other.folder);
  }

  /// `loss/val` for what `add_scalars("loss", {"val": …})` wrote, and otherwise the folder before
  /// the tag, as in Keras's `validation/epoch_loss`.
  std::string long_name() const {
    const std::string last = folder.filename();
    std::string flat = tag;
    std::ranges::replace(flat, '/', '_');
    if (last.starts_with(flat + "_")) return tag + "/" + last.substr(flat.size() + 1);  // PyTorch
    if (("/" + folder.parent_path().string()).ends_with("/" + tag)) {
      return tag + "/" + last;  // tensorboardX
    }
    return last + "/" + tag;
  }
};

class TensorBoardMetric final : public LoggedMetric {
 public:
  TensorBoardMetric(const Place& place, const MaybeWindow& window)
      : LoggedMetric(window), files_(place.file, FreshFiles::Kind::events), place_(place) {}

  void prepare(const fs::path& tree) override { files_.before_run(tree); }

 private:
  struct Point {
    double wall_time;
    double step;
    std::optional<double> value;
  };
  /// The points of each file.
  using Logs = std::map<TagInFolder, std::map<fs::path, std::vector<Point>>>;

  Series series(const FinishedRun& run) const override {
    Logs logs;
    for (const FreshFile& file : files_.after_run(run.tree)) {
      const fs::path folder = fs::path(file.name).parent_path();
      std::map<std::string, std::vector<Point>> tags;
      for_each_summary(file.read(), file.name, [&](const SummaryValue& value) {
        tags[value.tag].push_back({value.wall_time, double(value.step), value.scalar});
      });
      for (auto& [tag, points] : tags) logs[{tag, folder}][file.path] = std::move(points);
    }
    // A writer that is opened again starts another file, and their names need not sort by time.
    std::vector<std::vector<Point>> files;
    for (auto& entry : logs.at(choose(logs))) files.push_back(std::move(entry.second));
    std::ranges::stable_sort(files, {}, [](const auto& points) { return points[0].wall_time; });

    Series series(place_.file + ": " + place_.key);
    for (const std::vector<Point>& points : files) {
      for (const Point& point : points) {
        if (!point.value) fail("{} is not a scalar", series.name());
        series.add(*point.value);
        series.mark("step", point.step);
      }
    }
    return series;
  }

  TagInFolder choose(const Logs& logs) const {
    std::vector<TagInFolder> by_tag;
    std::vector<TagInFolder> by_long_name;
    std::map<std::string, int> folders;
    for (const auto& [name, files] : logs) {
      if (name.tag == place_.key) by_tag.push_back(name);
      if (name.long_name() == place_.key) by_long_name.push_back(name);
      ++folders[name.tag];
    }
    const std::vector<TagInFolder>& found = by_tag.empty() ? by_long_name : by_tag;
    if (found.size() == 1) return found[0];
    if (found.size() > 1) refuse_several(found);
    std::vector<std::string> names;
    for (const auto& [name, files] : logs) {
      if (!files.begin()->second[0].value) continue;
      names.push_back(folders[name.tag] > 1 ? name.long_name() : name.tag);
    }
    fail("{}: {}", place_.file, not_among("scalar", place_.key, names));
  }

  [[noreturn]] void refuse_several(const std::vector<TagInFolder>& found) const {
    const std::string first = found[0].long_name();
    const std::string last = found.back().long_name();
    fail("the run wrote '{}' in {} folders, such as {} and {}; {}give a path that matches one",
         place_.key, found.size(), found[0].folder.string(), found.back().folder.string(),
         first == last ? "" : fmt::format("name it '#{}' or '#{}', or ", first, last));
  }

  FreshFiles files_;
  Place place_;
};

}  // namespace

std::unique_ptr<Metric> tensorboard_metric(const Place& place, const MaybeWindow& window) {
  return std::make_unique<TensorBoardMetric>(place, window);
}

}  // namespace lockstep::bisect
