// The data that --data names, in any of the forms that docs/data.md lists.
#pragma once

#include "engine/train/dataset.hpp"

namespace lockstep {

struct DataChoices {
  std::vector<std::string> label_columns;  ///< Of a CSV file. They overrule the network's.
  const Preparation* saved = nullptr;      ///< A saved model's columns, classes and split hold.
};

/// Throws InputError, with the file and the place, if it is unreadable or does not fit the network.
Dataset open_data(const Network& network, const DataRequest& request,
                  const DataChoices& choices = {});

}  // namespace lockstep
