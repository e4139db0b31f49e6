#pragma once

#include <string>
#include <string_view>

#include "engine/worker.hpp"
#include "penstock/result.hpp"
#include "policy/policy.hpp"

// The bodies of answers. Each is one line, without its line break.
namespace penstock::json {

// In quotes, escaped. Bytes that are not UTF-8 become U+FFFD.
void append_string(std::string& out, std::string_view text);

void append_decision(std::string& out, const engine::Job& job, policy::HeaderStyles styles);

// What a refused client is told.
void append_refusal(std::string& out, const engine::Verdict& verdict);

void append_settled(std::string& out, bool settled);

void append_error(std::string& out, const Error& error);

}  // namespace penstock::json
