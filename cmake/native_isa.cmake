# Sets native_isa to the kernels that kernels/dispatch.cc would choose on this CPU. That file checks
# the CPU again, so a wrong answer here costs speed and never a crash.
file(STRINGS /proc/cpuinfo features REGEX "^(flags|Features)" LIMIT_COUNT 1)
string(REPLACE " " ";" features "${features}")

set(native_isa reference)
# Each row is a name and the features that it needs, the best last.
foreach(row "avx2;avx2;fma" "avxvnni;avx2;fma;avx_vnni"
            "avx512bw;avx512f;avx512bw;avx512dq;avx512vl"
            "avx512;avx512f;avx512bw;avx512dq;avx512vl;avx512_vnni"
            "neon;asimddp" "i8mm;asimddp;i8mm")
  list(POP_FRONT row name)
  list(REMOVE_ITEM row ${features})
  if(row STREQUAL "")
    set(native_isa ${name})
  endif()
endforeach()
