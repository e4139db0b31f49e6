// The compiled part of fmt, of which Debian has no static archive. Compiling it here, once, lets the static
// program share every other object file with the usual one.

#include <fmt/format-inl.h>

namespace fmt {

template auto detail::dragonbox::to_decimal(float) noexcept -> detail::dragonbox::decimal_fp<float>;
template auto detail::dragonbox::to_decimal(double) noexcept -> detail::dragonbox::decimal_fp<double>;
template auto detail::decimal_point_impl(detail::locale_ref) -> char;
template auto detail::thousands_sep_impl(detail::locale_ref) -> detail::thousands_sep_result<char>;
template auto detail::locale_ref::get<std::locale>() const -> std::locale;

}  // namespace fmt
