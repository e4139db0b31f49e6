# Writes OUTPUT, a C++ file that holds each page, script and style in FOLDER, and the file CHART.
set(text "#include \"frontends/web_assets.hpp\"\n\nstd::string_view penstock::web::asset(std::string_view name) {\n")
string(APPEND text "using namespace std::string_view_literals;\n")

function(embed name path)
  file(READ "${path}" body)
  string(REGEX REPLACE "\n//# sourceMappingURL=[^\n]*" "" body "${body}")
  set(text "${text}if (name == \"${name}\") return R\"asset(${body})asset\"sv;\n" PARENT_SCOPE)
endfunction()

file(GLOB names RELATIVE "${FOLDER}" "${FOLDER}/*.html" "${FOLDER}/*.css" "${FOLDER}/*.js")
foreach(name ${names})
  embed("${name}" "${FOLDER}/${name}")
endforeach()
embed(chart.js "${CHART}")
file(WRITE "${OUTPUT}" "${text}return {};\n}\n")
