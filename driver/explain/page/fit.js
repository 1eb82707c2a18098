// What fits. A setting is a variant of the flags, its plan for some ranks, a context and a number of users. The
// compiler has worked out each plan's bytes at each context, so nothing here knows how a cache grows.

const { devices, contexts, variants, isReplanned } = data.capacity;

/** `context` is an index into `contexts`. */
const memoryOf = ({ plan, context, users }) => [
  { name: "Weights", colour: "blue", bytes: plan.weights },
  { name: "Scratch", colour: "orange", bytes: plan.scratch },
  { name: "KV cache", colour: "green", bytes: users * plan.cache[context] },
];
const neededBytes = (setting) => sum(memoryOf(setting).map((part) => part.bytes));
const usableBytes = (device) => device.bytes - device.reserved;
const fits = (setting, device) => neededBytes(setting) <= usableBytes(device);

function usersOn(device, setting) {
  const room = usableBytes(device) - neededBytes({ ...setting, users: 0 });
  return Math.max(Math.floor(room / Math.max(setting.plan.cache[setting.context], 1)), 0);
}

const flagsFor = (variant, plan) => [variant.flags, !plan.hostWeights && `--tp ${plan.ranks}`].filter(Boolean).join(" ");

/** The setting with the longest context that fits, as a list of one remedy or none. */
function shortenedFor(device, setting, otherFlags) {
  const context = contexts.findLastIndex((_, context) => fits({ ...setting, context }, device));
  if (context < 0) return [];
  return [{ label: `${otherFlags} --context ${contexts[context]}`.trim(), setting: { ...setting, context } }];
}

/** A shorter context, and each variant's fewest ranks unless fewer of its flags do as well. Failing those, both. */
function remediesFor(device, setting) {
  const remedies = shortenedFor(device, setting, "");
  const offered = [];
  for (const variant of variants) {
    const plan = variant.plans.find((plan) => fits({ ...setting, plan }, device));
    if (!plan || offered.some(({ flags, ranks }) => variant.flags.includes(flags) && ranks <= plan.ranks)) continue;
    offered.push({ flags: variant.flags, ranks: plan.ranks });
    remedies.push({ label: flagsFor(variant, plan), setting: { ...setting, variant, plan } });
  }
  if (remedies.length > 0) return remedies;
  const onMostRanks = variants.flatMap((variant) => {
    const plan = variant.plans.at(-1);
    return shortenedFor(device, { ...setting, variant, plan }, flagsFor(variant, plan));
  });
  return onMostRanks.slice(0, 1);
}

function memoryBar(device, setting, scale) {
  const share = (bytes) => `${(100 * bytes) / scale}%`;
  const needed = neededBytes(setting);
  const title = `needs ${formatBytes(needed)} of ${formatBytes(usableBytes(device))}`;
  const segment = (part) => html("span", { style: `${tint(part.colour)}; width: ${share(part.bytes)}` });
  return html(
    "div",
    { class: "bar", role: "img", title },
    memoryOf(setting).map(segment),
    !fits(setting, device) && html("i", { class: "excess", style: `left: ${share(usableBytes(device))}` }),
    html("i", { class: "capacity", style: `width: calc(${share(usableBytes(device))} + 5px)` }),
  );
}

function adviceFor(device, setting) {
  if (fits(setting, device)) return html("span", { class: "faint" }, "It fits");
  const button = ({ label, setting }) => html("button", { class: "remedy code", click: () => showFit(setting) }, label);
  const remedies = remediesFor(device, setting).map(button);
  if (remedies.length > 0) return remedies;
  return html("span", { class: "bad" }, `${formatBytes(neededBytes(setting) - usableBytes(device))} short`);
}

function deviceRow(device, setting, scale) {
  const users = usersOn(device, setting);
  const rate = setting.plan.hostWeights > 0 ? 0 : device.bandwidth / setting.plan.reads[setting.context];
  const name = setting.plan.ranks > 1 ? `${setting.plan.ranks} × ${device.name}` : device.name;
  return html(
    "tr",
    {},
    html("td", {}, html("b", {}, name), html("span", { class: "faint" }, ` ${formatBytes(device.bytes)}`)),
    html("td", {}, memoryBar(device, setting, scale)),
    numberCell(html("span", { class: fits(setting, device) ? "" : "bad" }, formatCount(users))),
    numberCell(users > 0 && rate > 0 && Number.isFinite(rate) ? `≤ ${formatRough(rate)}` : "–"),
    html("td", {}, adviceFor(device, setting)),
  );
}

function showChoices(id, labels, chosen, choose) {
  show(id, labels.map((label) => html("option", {}, label)));
  byId(id).selectedIndex = chosen;
  byId(id).onchange = () => choose(byId(id).selectedIndex);
  byId(id).parentElement.hidden = labels.length < 2;
}

function showFit(setting) {
  const { variant, plan, context } = setting;
  const change = (changes) => showFit({ ...setting, ...changes });
  const planIn = ({ plans }) => plans.find((other) => other.ranks >= plan.ranks) ?? plans.at(-1);
  const lengths = contexts.map((tokens) => counted(tokens, "token"));
  const rankCounts = variant.plans.map((each) => each.ranks);
  const flags = variants.map((each) => each.flags || "as compiled");
  showChoices("context", lengths, context, (context) => change({ context }));
  showChoices("ranks", rankCounts, variant.plans.indexOf(plan), (index) => change({ plan: variant.plans[index] }));
  showChoices("variant", flags, variants.indexOf(variant), (index) =>
    change({ variant: variants[index], plan: planIn(variants[index]) }),
  );
  byId("users").oninput = ({ target }) => change({ users: Math.max(Math.floor(target.valueAsNumber) || 1, 1) });

  const scale = greatest([neededBytes(setting), ...devices.map((device) => device.bytes)]);
  show("needs", memoryOf(setting).map((part) => key(part.colour, `${part.name} ${formatBytes(part.bytes)}`)));
  show("devices", devices.map((device) => deviceRow(device, setting, scale)));
  show(
    "fit-note",
    `The frame is a named device's memory, less ${formatBytes(devices.at(-1).reserved)} for its driver or system. `,
    `Users are the conversations of ${counted(contexts[context], "token")} that fit at once. `,
    `Tokens/s is a limit for one user and not a measurement: the data sheet's bandwidth over the `,
    `${formatBytes(plan.reads[context])} that a rank moves for a token. Launches and links between ranks add time. `,
    plan.hostWeights > 0 &&
      `The host's memory holds ${formatBytes(plan.hostWeights)} of routed experts, and its bandwidth sets the speed. `,
    !isReplanned && "This dump is past the frontend, so other ranks and flags could not be planned.",
  );
}

function startFit() {
  const [variant] = variants;
  const plan = variant.plans.find((each) => each.ranks === data.model.ranks);
  const usualContext = contexts.findLastIndex((tokens) => tokens <= 32768);
  showFit({ variant, plan, context: Math.max(usualContext, 0), users: 1 });
}
