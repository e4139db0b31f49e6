# Writes OUTPUT, a C++ file that holds each Redis script below the folder SOURCE, with its SHA-1.
set(folder "${SOURCE}/store/redis/script")
set(text "#include \"store/redis/script/script_batch.hpp\"\n\nnamespace penstock::store::redis {\n")

function(embed name prelude)
  file(READ "${folder}/${name}.lua" body)
  string(SHA1 sha1 "${prelude}${body}")
  set(text "${text}const Script ${name}_script{R\"lua(${prelude}${body})lua\", \"${sha1}\"};\n" PARENT_SCOPE)
endfunction()

# Redis has no `require`, so each module becomes one branch of the function load_module.
file(READ "${folder}/arithmetic.lua" arithmetic)
file(READ "${folder}/request.lua" request)
set(prelude "${arithmetic}${request}load_module = function(name)\n")
file(GLOB modules "${SOURCE}/algorithms/*.lua" "${folder}/modules/*.lua")
foreach(module ${modules})
  get_filename_component(name "${module}" NAME_WE)
  file(READ "${module}" body)
  string(APPEND prelude "if name == '${name}' then\n${body}end\n")
endforeach()
string(APPEND prelude "error('there is no Lua file for ' .. name)\nend\n")

embed(decide "${prelude}")
embed(update "${prelude}")
embed(overrides "")
file(WRITE "${OUTPUT}" "${text}}\n")
