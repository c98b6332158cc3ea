attune_component(attune_compiler SOURCES compiler.cpp USES attune_templates HIDES fmt::fmt)
