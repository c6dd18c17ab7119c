// The kinds of data behind load_dataset.
#pragma once

#include "engine/train/dataset.hpp"

namespace lockstep {

Dataset read_idx_folder(const Network& network, const std::filesystem::path& folder,
                        bool test_only);

/// Consecutive windows of a text, each labelled with the characters that follow its own. The last
/// tenth of the text is for testing.
Dataset text_dataset(const Network& network, const DataRequest& request);

/// The seeded task that the network's `data` names.
Dataset generated_dataset(const Network& network, uint32_t seed);

}  // namespace lockstep
