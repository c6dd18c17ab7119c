#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/core/backend.hpp"

namespace lockstep {

/// A backend that the engine can open. A module registers one of these when it is loaded.
struct BackendDef {
  std::string name;
  /// Throws Unavailable, with the reason, where it cannot run.
  std::function<std::unique_ptr<Backend>()> open;
};

/// What a command covers unless it is told otherwise: the plug-ins that it was given, or else every
/// built-in backend, whether or not it can run here.
const std::vector<std::string>& backend_names();
/// Makes these plug-ins' backends the default. None restores the built-in ones.
void choose_backends(std::vector<std::string> names);
/// Whether the name is that of a built-in or a registered backend.
bool is_backend(const std::string& name);

/// Throws InputError for an unknown name, and Unavailable with the reason if it cannot run here.
/// The GPU backends are modules that load only now, since their libraries are slow to start.
std::unique_ptr<Backend> open_backend(const std::string& name);

/// The folder of the engine's own library, where the modules are.
std::filesystem::path library_folder();

}  // namespace lockstep
