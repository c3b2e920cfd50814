# Checks what only a compiler can tell: that serial.hpp stands alone, and what it says of a type it refuses.
set(here ${CMAKE_CURRENT_LIST_DIR})
set(compile ${COMPILER} -std=c++20 -I${here}/../../include)

execute_process(COMMAND ${compile} -fno-exceptions -fno-rtti -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror
                        ${here}/alone.cc -o serial_alone COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ./serial_alone COMMAND_ERROR_IS_FATAL ANY)

execute_process(COMMAND ${compile} -fsyntax-only ${here}/refused.cc ERROR_VARIABLE errors)
file(READ ${here}/refused.cc source)
string(REGEX MATCHALL "  // [^\n]+" expected "${source}")
if(NOT expected)
  message(FATAL_ERROR "refused.cc expects no error")
endif()
foreach(words IN LISTS expected)
  string(SUBSTRING "${words}" 5 -1 words)
  if(NOT errors MATCHES "error: static assertion failed[^\n]*keg: [^\n]*${words}")
    message(FATAL_ERROR "no error says \"${words}\":\n${errors}")
  endif()
endforeach()
