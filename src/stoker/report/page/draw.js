const dark = matchMedia("(prefers-color-scheme: dark)");

function draw() {
  const style = getComputedStyle(document.body);
  const [text, line, ...colorway] = ["text", "line", "one", "two", "three", "four", "five"].map(
    (name) => style.getPropertyValue(`--${name}`),
  );
  const axis = { gridcolor: line, zerolinecolor: line, automargin: true };
  document.querySelectorAll(".chart").forEach((element, number) => {
    const { data, layout } = charts[number];
    const themed = {
      height: 280,
      margin: { l: 10, r: 10, t: 10, b: 10 },
      legend: { orientation: "h", y: 1, yanchor: "bottom" },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { color: text, family: style.fontFamily },
      colorway,
      ...layout,
      xaxis: { ...axis, ...layout.xaxis },
      yaxis: { ...axis, ...layout.yaxis },
    };
    Plotly.react(element, data, themed, { responsive: true, displayModeBar: false });
  });
}

dark.addEventListener("change", draw);
draw();
