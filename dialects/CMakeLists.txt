add_library(mlac-dialects STATIC
  model/Linear.cpp model/ModelDialect.cpp model/ModelOps.cpp model/OffloadOps.cpp model/Rules.cpp
  model/WeightOps.cpp
  plan/PlanDialect.cpp plan/PlanOps.cpp plan/Specs.cpp
  plan/WorkAttribute.cpp)
target_link_libraries(mlac-dialects PUBLIC mlir mlac-support)
target_precompile_headers(mlac-dialects PRIVATE Precompiled.h)

function(generate_dialect Name source)
  string(TOLOWER ${Name} name)
  foreach(part IN ITEMS h:decls cpp:defs)
    string(REPLACE ":" ";" part ${part})
    list(GET part 0 suffix)
    list(GET part 1 kind)
    mlac_tablegen(mlac-dialects ${source} ${Name}Dialect.${suffix}.inc -gen-dialect-${kind} -dialect=${name})
    mlac_tablegen(mlac-dialects ${source} ${Name}Attrs.${suffix}.inc -gen-attrdef-${kind} -attrdefs-dialect=${name})
    mlac_tablegen(mlac-dialects ${source} ${Name}Types.${suffix}.inc -gen-typedef-${kind} -typedefs-dialect=${name})
    mlac_tablegen(mlac-dialects ${source} ${Name}Ops.${suffix}.inc -gen-op-${kind})
    mlac_tablegen(mlac-dialects ${name}/${Name}Enums.td ${Name}Enums.${suffix}.inc -gen-enum-${kind})
  endforeach()
endfunction()

generate_dialect(Model model/ModelOps.td)
generate_dialect(Plan plan/PlanOps.td)
mlac_tablegen(mlac-dialects model/Interfaces.td ModelInterfaces.h.inc -gen-op-interface-decls)
mlac_tablegen(mlac-dialects model/Interfaces.td ModelInterfaces.cpp.inc -gen-op-interface-defs)
