// The head of the page, and then its parts.

function startHeader() {
  const { name, target, arch, ranks, parameters, activeParameters } = data.model;
  const { context, weightBytes, cacheBytesPerToken } = data.model;
  const each = ranks > 1 ? " on a rank" : "";
  const fact = (term, value) => html("div", {}, html("dt", {}, term), html("dd", {}, value));
  document.title = `${name} · mlac`;
  show("name", name);
  show("target", `${target.toUpperCase()}, ${arch}${ranks > 1 ? `, on ${ranks} ranks` : ""}`);
  show(
    "facts",
    fact("Parameters", parameters),
    activeParameters !== parameters && fact("Active for a token", activeParameters),
    fact("Context", counted(context, "token")),
    fact(`Weights${each}`, formatBytes(weightBytes)),
    fact(`KV cache${each}`, `${formatBytes(cacheBytesPerToken)} a token`),
  );
}

startHeader();
startFit();
startLayer();
startProfile();
