#pragma once

// The parts that the reports of a run and of a sweep share.

#include <string>
#include <string_view>

namespace trainer::telemetry::html {

std::string escaped(std::string_view text);

// These take markup, and give nothing for no content.
std::string row(const std::string& cards, std::string_view style = "");
std::string card(std::string_view heading, const std::string& content);

// These take text.
std::string term(std::string_view name, std::string_view value);
std::string figure(std::string_view name, std::string_view value, std::string_view remark = "");

/// One file, which runs no script and fetches nothing. `style` adds to the shared style sheet.
std::string page(std::string_view title, std::string_view subtitle, std::string_view style,
                 const std::string& body);

}  // namespace trainer::telemetry::html
