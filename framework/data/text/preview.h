#pragma once

#include "framework/data/dataset.h"
#include "framework/tokenizer/tokenizer.h"

namespace trainer::data {

/// A line for the log with the text of a packed dataset's first sample, and its targets marked.
std::string preview(const Dataset& dataset, const tokenizer::Tokenizer& tokenizer);

}  // namespace trainer::data
