/** Asks your back end for a short-lived token, as `{token, expires_at}`. */
export async function mint() {
  const response = await fetch("/token", { method: "POST" });
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}
